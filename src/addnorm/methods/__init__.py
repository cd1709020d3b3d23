"""The ways of learning, each in a folder, behind `base.Method` and `predictor.Predictor`. `registry` lists them.

`neural/` and `linear/` hold what several methods share. Importing a method does not import torch.
"""
