"""New views of a scene, synthesised from its key images."""
