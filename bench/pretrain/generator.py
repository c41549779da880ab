"""Random series that behave like measured ones. Each is a sum of parts, seen through one of several instruments."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.signal import lfilter


class Generator:
    """Draws series of one length, with the seasons of one step."""

    def __init__(self, random: np.random.Generator, length: int, seasons: Sequence[float]) -> None:
        self.random, self.length, self.seasons = random, length, seasons
        self.time = np.arange(length)
        self.period = seasons[0] if seasons else 12.0
        # Days of hours or minutes, in which the long season is a week.
        self.has_days = len(seasons) == 2 and seasons[1] in (7 * seasons[0], 5 * seasons[0])

    def series(self) -> np.ndarray:
        is_seasonal = bool(self.seasons) and self.chance(0.85 if self.period > 12 or len(self.seasons) > 1 else 0.65)
        if is_seasonal and self.chance(0.06):
            return self.measured(self.clockwork(), is_seasonal)
        season = self.season() if is_seasonal else np.zeros(self.length)
        # An index or a price is often all movement, with no noise of measurement.
        rest = self.movement() + self.noise() * (1 if is_seasonal or self.chance(0.75) else 0.01)
        if is_seasonal:
            rest *= self.size(0.08, 2.5)
            if self.chance(0.45):  # restless at some phases, calm at others
                rest *= np.exp(self.uniform(-0.3, 0.7) * season.clip(-2, 2))
        return self.measured(season + rest, is_seasonal)

    # What moves the level.

    def movement(self) -> np.ndarray:
        """About one in size over a season or two."""
        reach = max(self.period, 8.0)
        parts = [
            (0.55, lambda: self.wander(self.size(0.5, 2 * reach))),
            (0.35, lambda: self.wander(self.size(reach, 40 * reach))),
            (0.35 if self.has_days else 0.5, lambda: self.shocks().cumsum() / math.sqrt(2 * reach)),
            (0.45 if self.has_days else 0.3, lambda: self.smooth(self.size(1, 6 * reach))),
            (0.06 if self.has_days else 0.4, self.trend),
            (0.2, self.jumps),
            (0.15, self.episodes),
            (0.1, self.cycle),
            (0.09, self.switches),
        ]
        total = np.zeros(self.length)
        for probability, part in parts:
            if self.chance(probability):
                total += self.size(0.2, 1.5) * part()
        return total

    def shocks(self) -> np.ndarray:
        """Of unit size; often with heavy tails, and with calm and stormy spells."""
        shocks = self.normal()
        if self.chance(0.4):
            shocks *= np.exp(self.uniform(0.2, 0.8) * self.normal() - 0.2)
        if self.chance(0.35):
            shocks *= np.exp(self.uniform(0.2, 0.8) * self.slow(self.size(5, 200)) - 0.2)
        return shocks

    def wander(self, memory: float) -> np.ndarray:
        return _autoregression(self.shocks(), memory)

    def smooth(self, memory: float) -> np.ndarray:
        second = memory * self.size(0.03, 1)
        return _unit(_autoregression(_autoregression(self.shocks(), memory), second))

    def trend(self) -> np.ndarray:
        """A steady drift, and a slope that changes: slowly, or at a few turning points."""
        slope = self.wander(self.size(2, 200)) if self.chance(0.7) else self.held(self.size(15, 300))
        drift = self.random.normal(0.7, 1) * self.chance(0.75)
        return (self.size(0.1, 1.5) * slope + drift).cumsum() * self.size(0.3, 6) / max(self.period, 8)

    def jumps(self) -> np.ndarray:
        return 3 * self.events(self.size(2, 30) * self.period).cumsum()

    def episodes(self) -> np.ndarray:
        """Sudden departures that fade, most often all to one side."""
        events = self.events(self.size(0.5, 15) * self.period)
        events = np.abs(events) * self.sign() if self.chance(0.7) else events
        fading = lfilter([1], [1, -math.exp(-1 / self.size(1, self.period))], events)
        return 5 * fading

    def cycle(self) -> np.ndarray:
        """An oscillation whose period nobody has told the forecaster."""
        period = self.size(3, 80)
        damping = math.exp(-1 / (period * self.size(0.4, 20)))
        return 1.5 * _unit(lfilter([1], [1, -2 * damping * math.cos(2 * math.pi / period), damping**2], self.normal()))

    def switches(self) -> np.ndarray:
        return 3.0 * (self.slow(self.size(3, 10 * self.period)) > self.uniform(-1, 1))

    def noise(self) -> np.ndarray:
        noise = self.shocks() * (self.size(0.1, 1.5) if self.chance(0.7) else self.size(0.005, 0.1))
        if self.chance(0.15):
            spikes = self.events(self.size(10, 300))
            noise += self.size(2, 15) * (np.abs(spikes) * self.sign() if self.chance(0.7) else spikes)
        return noise

    # Seasons.

    def season(self) -> np.ndarray:
        """Of unit size."""
        season = self.week_of_days() if self.has_days else self.repeating(self.period)
        cycles = (self.time / self.period).astype(int)
        if self.period > 12 and self.chance(0.2):  # early one day, late the next
            delay = self.size(0.005, 0.04) * self.period * self.smooth(self.period * self.size(0.5, 20))
            season = np.interp(self.time + delay, self.time, season)
        if self.has_days and self.chance(0.08):  # a machine that is off on some days, or a cloudy sky
            is_on = _autoregression(self.random.standard_normal(cycles[-1] + 1), self.size(0.3, 10)) > -0.5
            season = (season - season.min()) * (is_on[cycles] + self.uniform(0, 0.5))
        if self.chance(0.5):  # its size drifts
            season *= np.exp(self.size(0.05, 0.5) * self.slow(self.period * self.size(2, 40)))
        if self.chance(0.4 if self.has_days else 0.1):  # or differs from one day to the next
            by_cycle = _autoregression(self.random.standard_normal(cycles[-1] + 1), self.size(0.3, 3))
            season = (season - season.min()) * np.exp(self.size(0.05, 0.5) * by_cycle[cycles])
        if self.chance(0.6):
            season += self.size(0.08, 0.8) * self.changing_shape()
        if len(self.seasons) == 2 and not self.has_days:
            season = self.size(0.1, 1.5) * self.with_holidays(season) * self.chance(0.85) + self.year()
        return _unit(season)

    def clockwork(self) -> np.ndarray:
        """A season with next to no noise, whose level and size glide."""
        level, size = (self.smooth(self.period * self.size(3, 40)) for _ in range(2))
        season = self.repeating(self.period) * np.exp(self.size(0.01, 0.4) * size)
        return season + self.size(0.05, 2) * level + self.size(0.002, 0.05) * self.normal()

    def repeating(self, period: float) -> np.ndarray:
        shape = self.shape(round(period))
        return shape[(self.time % period * (len(shape) / period)).astype(int)]

    def shape(self, period: int) -> np.ndarray:
        """One season: waves, rush hours, opening hours, daylight, or a value for each phase."""
        phase = (np.arange(period) / period + self.uniform(0, 1)) % 1
        kind = self.uniform(0, 1)
        if kind < 0.5:
            harmonics = np.arange(1, period // 2 + 1)
            weights = self.random.standard_normal((len(harmonics), 2)) @ [1, 1j]
            roughness = self.uniform(0, 1.5) if period <= 12 else self.uniform(0.8, 2.5)
            shape = np.fft.irfft([0, *(weights * harmonics**-roughness)], period)
        elif kind < 0.75:
            centres, widths = self.random.uniform(0.25, 0.8, (3, 1)), self.random.uniform(0.02, 0.15, (3, 1))
            shape = self.random.uniform(0.1, 1, 3) @ np.exp(-0.5 * ((phase - centres) / widths) ** 2)
        elif kind < 0.88:
            shape = np.tanh(self.size(2, 20) * (np.sin(2 * np.pi * phase) + self.uniform(-0.6, 0.7)))
        else:
            shape = np.sin(2 * np.pi * phase).clip(min=self.uniform(-1.5, 0.2))
        return _unit(_unit(shape) + self.size(0.01, 0.3) * self.random.standard_normal(period))

    def week_of_days(self) -> np.ndarray:
        """Working days, and weekends and holidays with a shape and a level of their own."""
        period = round(self.period)
        working = self.shape(period)
        if self.chance(0.3):
            return working[self.time % period]
        floor = working.min()
        other = self.shape(period) if self.chance(0.5) else working
        free = working + self.uniform(0, 0.8) * (other - working)
        free = floor + (free - floor) * self.uniform(0.1, 1.15) - self.uniform(0, 1) * self.chance(0.4)
        freedom = np.array([0, 0, 0, 0, self.uniform(0, 0.3), self.uniform(0.4, 1), 1])[:, None]
        week = working + freedom * (free - working)
        week += self.size(0.02, 0.3) * np.array([self.shape(period) for _ in range(7)])
        week += self.size(0.02, 0.3) * self.random.standard_normal((7, 1))

        days = (np.arange(self.length // period + 1) + self.random.integers(7)) % 7
        days[self.random.random(len(days)) < 0.025 * self.chance(0.5)] = 6
        return week[days].ravel()[: self.length]

    def changing_shape(self) -> np.ndarray:
        """Departures that are like those one season earlier, and like those at the phases nearby."""
        period = round(self.period)
        departures = _autoregression(self.normal(self.length + period), self.size(0.01, 0.3) * period)
        by_cycle = departures[: len(departures) // period * period].reshape(-1, period)
        return _autoregression(by_cycle, self.size(0.7, 30)).ravel()[: self.length]

    def with_holidays(self, season: np.ndarray) -> np.ndarray:
        """Some days, on the same dates each year or not, are like the week's quietest."""
        if self.chance(0.5):
            return season
        year = self.seasons[1]
        day = (self.time % year).astype(int)
        is_holiday = (self.random.random(math.ceil(year)) < 0.02)[day] | (self.random.random(self.length) < 0.008)
        season = np.where(is_holiday, season.min(), season)
        for _ in range(self.random.integers(4)):  # quiet weeks, such as those of summer
            spell = (day - self.uniform(0, year)) % year < self.size(4, 40)
            season = season - spell * self.uniform(0.1, 0.6) * (season - season.min() + self.uniform(0, 2))
        return season

    def year(self) -> np.ndarray:
        return self.size(0.1, 2) * self.chance(0.65) * self.repeating(self.seasons[1])

    # Instruments.

    def measured(self, signal: np.ndarray, is_seasonal: bool) -> np.ndarray:
        signal = signal - signal.mean()
        # Growth of many times over the whole series is ordinary, and of millions of times is not.
        gentle = signal / max(np.abs(signal).max() / 8, 1)
        kind = self.uniform(0, 1)
        if kind < 0.14:
            series = signal + self.random.normal(0, 2)
        elif kind < 0.36:
            series = signal - signal.min() + signal.std() * self.size(0.1, 30)
        elif kind < 0.62:
            series = np.exp(self.size(0.03, 1.1) * gentle)
        elif kind < 0.68:  # nothing at night, or out of season
            series = (signal - np.quantile(signal, self.uniform(0.02, 0.6))).clip(min=0)
        elif kind < 0.73:  # speeds and efficiencies: near a ceiling, with deep dips
            series = 1 / (1 + np.exp(self.uniform(0.7, 2.5) * gentle - self.uniform(1, 4)))
            series = (series + self.size(0.005, 0.05) * self.normal()).clip(min=0)
        elif kind < 0.94:
            series = self.counts(np.exp(self.size(0.1, 1.2) * gentle.clip(-6, 4)), is_seasonal)
        else:  # orders: rare, and of any size
            occurs = self.random.random(self.length) < self.size(0.02, 0.7) * np.exp(0.5 * np.tanh(signal))
            series = occurs * np.exp(self.uniform(0.1, 1) * self.normal() + 0.1 * gentle)
        return self.flawed(series)

    def counts(self, rate: np.ndarray, is_seasonal: bool) -> np.ndarray:
        rate = rate * (self.size(0.1, 300) if is_seasonal else self.size(0.05, 30))
        if self.chance(0.5):
            spread = self.size(0.5, 50)
            rate = rate * self.random.gamma(spread, 1 / spread, self.length)
        return self.random.poisson(rate).astype(float)

    def flawed(self, series: np.ndarray) -> np.ndarray:
        """Coarse readings, values that stick, outages, and products that are launched and withdrawn."""
        if self.chance(0.06):
            unit = np.abs(np.diff(series)).mean() * self.size(0.5, 6) + 1e-9
            series = np.round(series / unit) * unit
        if self.chance(0.03):
            series = series[np.maximum.accumulate(self.time * (self.random.random(self.length) < self.size(0.03, 0.6)))]
        if self.chance(0.04):  # gaps that somebody has filled with straight lines
            kept = np.append(True, self.slow(self.size(3, 100))[1:] < self.uniform(1.2, 2.5))
            series = np.interp(self.time, self.time[kept], series[kept])
        if self.chance(0.04):
            series = series * (self.slow(self.size(2, 100)) > self.uniform(-2.5, -1))
        if self.chance(0.04):
            series = series * (self.time > self.uniform(0, self.length))
        elif self.chance(0.02):
            series = series * (self.time < self.uniform(0, self.length))
        return series

    # Dice.

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.random.random()

    def size(self, low: float, high: float) -> float:
        return log_uniform(self.random, low, high)

    def sign(self) -> int:
        return 1 if self.chance(0.6) else -1

    def normal(self, length: int | None = None) -> np.ndarray:
        return self.random.standard_normal(length or self.length)

    def slow(self, memory: float) -> np.ndarray:
        return _autoregression(self.normal(), memory)

    def events(self, interval: float) -> np.ndarray:
        events = np.zeros(self.length)
        times = self.random.integers(self.length, size=self.random.poisson(self.length / interval))
        events[times] = self.random.laplace(0, 0.7, len(times))
        return events

    def held(self, interval: float) -> np.ndarray:
        return self.normal()[np.maximum.accumulate(self.time * (self.events(interval) != 0))]


def log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** random.random()


def _autoregression(shocks: np.ndarray, memory: float) -> np.ndarray:
    """Along the first axis, as large as its shocks from the first step on."""
    kept = math.exp(-1 / memory)
    return lfilter([math.sqrt(1 - kept**2)], [1, -kept], shocks, axis=0, zi=shocks[-1:])[0]


def _unit(values: np.ndarray) -> np.ndarray:
    values = values - values.sum() / len(values)
    return values / (math.sqrt(values @ values / len(values)) + 1e-9)
