"""Knowing a user's network by what it does. That also shows changes that no file of its own records."""

import numpy as np
import torch

from empirical.data.sampling import sample
from empirical.models.filling import trained
from empirical.runs.networks import make_subject, stored_classifier
from empirical.settings import Settings
from empirical.store.folder import Folder
from empirical.tasks.task import TaskData
from empirical.training.devices import find_devices, repeatable
from empirical.training.inputs import Prepare

IMAGES = 8  # of each set
TOLERANCE = 1e-3  # of the largest logit; far above what rounding on other hardware gives


def gives_stored_logits(folder: Folder, settings: Settings, task: TaskData) -> bool:
    sets = [task.val, task.test, *(ood.data for ood in task.ood.values())]
    device = find_devices(settings.device)[0] if torch.cuda.is_available() else torch.device("cpu")
    with repeatable(device):
        classifier = stored_classifier(folder, settings, device)
        subject = make_subject(classifier, settings, task.preprocessing, folder.read_record()["audit"], folder)
        for images in filter(None, sets):
            same = (images.fingerprint, *folder.sets_of(images.images.fingerprint))
            if stored := next((each for each in same if folder.outputs_file(each).exists()), None):
                rows = sample(len(images), IMAGES, "behaviour")
                x = Prepare(task.preprocessing, device)(torch.tensor(images.images.pixels()[rows], device=device))
                now, then = subject.forward(x).logits.cpu().numpy(), folder.outputs(stored).logits
                if (
                    now.shape != then[rows].shape
                    or not np.abs(now - then[rows]).max() <= TOLERANCE * np.abs(then).max()
                ):
                    return False
    return True


def check_given_weights(settings: Settings, task: TaskData) -> None:
    """0.1.0 took the first of several networks in a file. Loading the file again refuses an audit that did so."""
    assert settings.weights
    with torch.random.fork_rng([]):
        trained(settings.arch, settings.weights, len(task.classes), torch.device("cpu"))
