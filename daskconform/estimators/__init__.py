"""scikit-learn estimators over the analyses."""
