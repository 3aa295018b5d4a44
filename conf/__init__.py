"""Hydra's config groups, as a package so that they install with the wheel."""
