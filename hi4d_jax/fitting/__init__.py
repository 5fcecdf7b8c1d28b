"""Fitting skinned surfaces to scans and keypoints: registration (eq. 1), the pose energy (eq. 4 and 5) and solvers.

Lengths are in metres and angles in radians. World space has +Y up. A `scale` parameter is the expected residual in
metres, which sets the width of the robust (Cauchy) loss.
"""
