"""The SMPL-family body model and its pose priors."""
