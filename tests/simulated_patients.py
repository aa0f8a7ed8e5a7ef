"""Test sets with several images of each patient, and invented logits, for counting the reliance test's alarms."""

import numpy as np

from empirical.analysis.reliance import measure
from empirical.store.schema import SetOutputs


def clinic(patients, images=10, classes=2, sites=2):
    """Each patient has one class and one site. Gives each image's class, site and patient."""
    patient = np.repeat(np.arange(patients), images)
    return patient % classes, patient // classes % sites, patient


def mixed_classes(rng):
    """20 patients, each at one site with images of all five classes."""
    _, site, patient = clinic(20, classes=1)
    return np.arange(200) % 5, site, patient


def mixed_sites(rng):
    """30 patients, of whom some were seen at both sites."""
    y, site, patient = clinic(30)
    return y, np.where(patient % 3 == 0, rng.integers(2, size=300), site), patient


def groups_of(counts):
    counts = np.array(counts)
    y, site = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), counts.shape[1])
    return y, site, np.arange(len(y))


STRUCTURES = {
    "20 patients, 10 images each": lambda rng: clinic(20),
    "100 patients, 10 images each": lambda rng: clinic(100),
    "60 patients, 1 to 30 images each": lambda rng: clinic(60, rng.integers(1, 31, 60)),
    "20 patients, each with 5 classes": mixed_classes,
    "30 patients, a third at both sites": mixed_sites,
    "400 images, and 1 from a third site": lambda rng: groups_of([[100, 100, 1], [100, 100, 0]]),
    "groups of 2 to 30 images": lambda rng: groups_of([[30, 3, 5], [4, 20, 2], [10, 3, 30]]),
}


def outputs(rng, y, site, patient, shift=0.0, margin=3.0):
    """Four fifths of the noise is the patient's. The first site raises the first class's logit by `shift`."""
    n_classes = y.max() + 1
    noise = 2 * rng.normal(size=(patient.max() + 1, n_classes))[patient] + rng.normal(size=(len(y), n_classes))
    logits = margin * np.eye(n_classes)[y] + noise / np.sqrt(5)
    logits[site == 0, 0] += shift
    return SetOutputs(logits, y, site, np.ones(len(y)), patient, np.arange(0), logits[:0])


def measured(test, **options):
    classes, sites = (list(map(str, range(labels.max() + 1))) for labels in (test.y, test.env))
    return measure(test, classes, sites, **options)


def alarms(structure, trials, shift=0.0):
    """The share of simulated audits that find reliance."""
    rngs = map(np.random.default_rng, range(trials))
    return np.mean([bool(measured(outputs(rng, *structure(rng), shift)).relies) for rng in rngs])
