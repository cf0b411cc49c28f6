from pandas.testing import assert_frame_equal

from tests.forecast.tables import explosive, quick, shops, statuses


def test_a_member_that_diverges_is_replaced_by_the_baseline():
    table = shops(2)
    forecaster = quick(model="linear").fit(table)
    forecaster.fitted.ensembles[0].members[0].network.weights.data.fill_(1e3)
    assert_frame_equal(forecaster.predict(), quick(model="seasonal_naive").fit(table).predict())
    assert set(statuses(forecaster).values()) == {"guarded"}
    assert set(statuses(quick(9, model=explosive(), steps=None).fit(table)).values()) == {"guarded"}
