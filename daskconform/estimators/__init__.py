"""The analyses as scikit-learn estimators, which fit now and predict later."""
