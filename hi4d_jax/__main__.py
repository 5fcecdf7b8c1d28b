import sys

from hi4d_jax.cli import main

sys.exit(main())
