"""Annotation of a scan from tracked avatars: vertex labels, instance meshes, contact, masks and quality."""
