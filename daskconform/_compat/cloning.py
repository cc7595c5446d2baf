"""What scikit-learn's ``clone`` copies under private names."""


def settings_kept_by_clone(estimator: object) -> list[object]:
    """What ``set_output`` and ``set_fit_request`` have set, which are no parameters; None for each that is unset."""
    return [getattr(estimator, name, None) for name in ("_sklearn_output_config", "_metadata_request")]
