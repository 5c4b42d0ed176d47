"""The final call as it would have been under each likely outcome of the turn's tools."""

from sidecar.evidence.outcomes.joint_outcomes import JointOutcome, joint_outcomes_of

__all__ = ["JointOutcome", "joint_outcomes_of"]
