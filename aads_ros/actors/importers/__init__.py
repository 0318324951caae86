"""Importers for glTF, GLB, OBJ and DAE model files."""
