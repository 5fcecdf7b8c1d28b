"""Tracking avatars through fused scans: Algorithm 1 of the Hi4D paper, with its shape step (eq. 6 to 8).

Lengths are in metres and angles in radians. World space has +Y up. `templates`, `clouds`, `poses` and the state have a
leading axis over people. A `scale` parameter is the expected residual in metres.
"""
