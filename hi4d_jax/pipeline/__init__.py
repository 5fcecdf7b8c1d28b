"""One tracking run, as stages that take values and return values."""
