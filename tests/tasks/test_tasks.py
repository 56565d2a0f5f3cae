import numpy as np
import pytest

from qswm_hybrid import QSWMError, load_data


def test_a_task_takes_settings_and_keeps_its_name():
    data = load_data("eca:rule=204, cells=5,steps=3,episodes=4")
    assert data.name == "eca:rule=204, cells=5,steps=3,episodes=4"
    assert len(data.observations) == 4
    episode = np.asarray(data.observations[0])
    np.testing.assert_array_equal(episode, episode[[0, 0, 0]])  # rule 204 is the identity
    assert episode.shape == (3, 5)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("ecaa:rule=30", "Did you mean 'eca'"),
        ("eca:rul=30", "Did you mean 'rule'"),
        ("hmm:modl=1", "Did you mean 'model'"),
        ("eca:rule=256", "rule='256'.*255"),
        ("eca:density=nan", "density"),
        ("eca:30", "key=value"),
        ("eca:rule=1,rule=2", "rule twice"),
        ("absent.csv", "absent.csv doesn't exist"),
        ("absent.npz", "absent.npz doesn't exist"),
        ("absent.parquet", "absent.parquet doesn't exist"),
        ("absent.xlsx", "absent.xlsx doesn't exist"),
        (".", "Can't read"),
        (np.zeros((2, 3)), "Pass arrays to Trajectories"),
    ],
)
def test_a_wrong_source_is_explained(source, message):
    with pytest.raises(QSWMError, match=message):
        load_data(source)


def test_a_task_has_no_columns():
    with pytest.raises(QSWMError, match="observations applies to a table"):
        load_data("eca", observations=["x"])
