"""Group distributionally robust optimisation (Sagawa et al., 2020, Algorithm 1)."""

from torch import Tensor

from empirical.models.classifier import Network
from empirical.objectives.base import Batch, Objective, losses, mean_by, members


class GDRO(Objective):
    """The groups' risks, mixed by weights that grow from step to step wherever the risk is high."""

    balance = "group"
    log_q: Tensor

    def __init__(self, counts: Tensor, feature_dim: int, step: float = 0.01) -> None:
        super().__init__(counts, feature_dim)
        self.step = float(step)
        self.register_buffer("log_q", (counts.flatten() > 0).float().log())  # an empty group never gets weight

    def loss(self, model: Network, batch: Batch, progress: Tensor) -> Tensor:
        groups = members(batch.y * self.n_envs + batch.env, len(self.log_q))
        risks = mean_by(losses(model(batch.x).logits, batch.y), groups)
        self.log_q.copy_((self.log_q + self.step * risks.detach()).log_softmax(dim=0))
        return self.log_q.exp() @ risks
