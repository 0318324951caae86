"""Converting recorded sweeps into the surfaces that a scene stores."""
