"""The sweep behind `inverter bench`: time and memory of attention back ends as the variate count grows."""
