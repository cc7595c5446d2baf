import numpy as np
import pandas as pd
import pytest
from matplotlib.transforms import Bbox


@pytest.fixture(scope="package")
def rows():
    """A frame and its y, in which only the first two columns matter."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 4)), columns=list("abcd"))
    return X, (3 * X.a + X.b + 0.5 * rng.normal(size=200)).rename("price")


@pytest.fixture
def legend():
    """The function that lists a figure's legend, with its notes first."""
    return lambda figure: [text.get_text() for text in (figure.legends[0].get_title(), *figure.legends[0].texts)]


@pytest.fixture
def points():
    """The function that gives the points that a panel draws with a marker."""
    return lambda ax, marker: np.vstack(
        [np.empty((0, 2)), *(line.get_xydata() for line in ax.lines if line.get_marker() == marker)]
    )


@pytest.fixture
def segments():
    """The function that gives a panel's bars, each as its two ends."""
    return lambda ax: np.array([ends for own in ax.collections for ends in getattr(own, "get_segments", list)()])


@pytest.fixture
def collide():
    """The function that says whether any two of these texts overlap, once their figure is drawn."""

    def overlap(figure, texts):
        figure.draw_without_rendering()
        boxes = [text.get_window_extent() for text in texts()]
        assert len(boxes) > 1
        return any(Bbox.intersection(a, b) is not None for k, a in enumerate(boxes) for b in boxes[:k])

    return overlap
