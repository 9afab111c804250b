"""What training minimises. `base.py` has the contract, and `choice.py` the names."""

from carnet.objectives.base import Measures, Objective
from carnet.objectives.cross_entropy import CrossEntropy, token_log_probs
from carnet.objectives.self_critical import SelfCritical

__all__ = ["CrossEntropy", "Measures", "Objective", "SelfCritical", "token_log_probs"]
