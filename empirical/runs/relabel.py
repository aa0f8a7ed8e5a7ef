"""Logits and scores depend on the images alone, so a set whose labels have changed takes them over."""

from dataclasses import replace

from empirical.runs.job import Job


def reuse_under_new_labels(job: Job) -> None:
    folder = job.folder
    for images, missing in job.work_left():
        for earlier in folder.sets_of(images.images.fingerprint):
            if not folder.outputs_file(images.fingerprint).exists():
                relabelled = replace(folder.outputs(earlier), **images.labels)
                folder.write_outputs(images.fingerprint, relabelled, images.images.fingerprint)
            for key in (job.detectors[name].key for name in missing):
                if folder.scores_file(key, earlier).exists():
                    folder.write_scores(key, images.fingerprint, folder.read_scores(key, earlier))
