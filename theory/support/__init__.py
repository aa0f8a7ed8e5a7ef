"""What both packages share and is no theory: errors, files, tables of text, and the look of figures."""
