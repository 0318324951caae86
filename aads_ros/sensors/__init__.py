"""Rigs, and the models and calibration files of their sensors."""
