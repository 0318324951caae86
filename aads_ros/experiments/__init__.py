"""The three experiments of the AADS paper: does simulated data train real perception?"""
