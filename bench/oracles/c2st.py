"""Prints the accuracy of a classifier between the draws of bench/sbibm.lua and the reference; 0.5 is perfect.

usage: python bench/oracles/c2st.py DRAWS.npy REFERENCE.npz FOLDS OBSERVATION...      (needs scikit-learn)

FOLDS is how many of the five cross-validation folds to evaluate. Observations count from 1.
"""

import sys

import numpy as np
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPClassifier

for observation in map(int, sys.argv[4:]):
    draws, reference = np.load(sys.argv[1])[observation - 1], np.load(sys.argv[2])["reference"][observation - 1]
    points = (np.concatenate([draws, reference]) - reference.mean(0)) / reference.std(0)
    labels = np.arange(len(points)) < len(draws)
    classifier = MLPClassifier((10 * points.shape[1],) * 2, max_iter=10000, random_state=1)
    folds = list(KFold(5, shuffle=True, random_state=1).split(points))[: int(sys.argv[3])]
    accuracy = cross_val_score(classifier, points.astype(np.float32), labels, cv=folds).mean()
    print(f"observation {observation}: {accuracy:.3f}", flush=True)
