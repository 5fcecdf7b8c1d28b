"""The interactive browser viewer and its offline HTML export, built on viser."""
