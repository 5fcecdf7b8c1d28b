"""The public function behind each `hi4d` command, except `generate`."""
