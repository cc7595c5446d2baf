"""What tables and plots call each analysis."""

TITLES = {
    "split_conformal": "Split conformal prediction",
    "full_conformal": "Full conformal prediction",
    "in_sample_conformal": "In-sample conformal prediction",
    "rolling_conformal": "Rolling conformal prediction",
    "cv_plus": "CV+ prediction",
    "conformal_distribution": "Conformal predictive distribution",
    "conformal_outliers": "Conformal outlier detection",
    "conformal_sets": "Conformal prediction sets",
    "loco": "Leave-one-covariate-out importance",
    "local_loco": "Local leave-one-covariate-out importance",
    "variance_importance": "Variance importance",
    "cvc": "Cross-validation with confidence",
    "cvc_from_losses": "Cross-validation with confidence",
}
"""By a result's attribute ``method``."""
