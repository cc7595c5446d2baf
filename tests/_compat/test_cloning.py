import sklearn
from sklearn.preprocessing import StandardScaler

from daskconform._compat.cloning import settings_kept_by_clone


def test_settings_kept_by_clone():
    assert settings_kept_by_clone(StandardScaler()) == [None, None]
    with sklearn.config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_output(transform="pandas").set_fit_request(sample_weight=True)
    assert None not in settings_kept_by_clone(sklearn.clone(scaler))
