"""From capture to scene, with one module per step; `pipeline` lists them."""
