"""What a model knows about its table: the columns in their one order, their scales and roles, the step and the zone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from inverter.data.calendar import zone_of
from inverter.data.labels import Labels, renumbered, report_unseen, require_numbers, with_new_labels
from inverter.data.names import match_names, name_key, natural_key, quoted, require_names
from inverter.data.roles import Role, assign_series
from inverter.data.scales import NO_SCALE, column_statistics
from inverter.data.split import Split
from inverter.data.table import ColumnKey, Table
from inverter.errors import InverterError, log, option

UNSEEN = 0  # the id of any name that the model was not trained on


@dataclass(frozen=True, eq=False)
class Schema:
    """The order of `names` is the training table's, and everything that is kept by column follows it.

    A column's id is its place in `names` plus one. Columns that later training adds come last, so no id ever changes.
    """

    names: tuple[str, ...]
    mean: np.ndarray  # by column, in float64
    scale: np.ndarray
    targets: tuple[str, ...]  # empty: every column that is not known in advance, unseen ones included
    known: tuple[str, ...]  # the covariates whose future is known
    step: str | None
    spacing: float | None
    zone: str | None
    never_negative: np.ndarray  # by id; for unseen names, whether to go by their own values
    keys: Mapping[str, ColumnKey] = field(default_factory=dict)  # by name, for the columns that belong to a series
    labels: Labels = field(default_factory=dict)
    dropped: tuple[str, ...] = ()  # the columns and measures that were known in advance and didn't help
    closed: tuple[int, ...] = ()  # the minutes of the week that get no rows, as in Table

    @classmethod
    def empty(cls) -> "Schema":
        unset: dict[str, Any] = {"targets": (), "known": (), "step": None, "spacing": None, "zone": None}
        return cls((), np.zeros(0), np.zeros(0), never_negative=np.ones(1, dtype=bool), **unset)

    @cached_property
    def ids(self) -> dict[str, int]:
        return {name: place + 1 for place, name in enumerate(self.names)}

    @cached_property
    def is_target(self) -> np.ndarray:
        """By id, so the first entry is for unseen names."""
        if self.targets:
            return self._flags(self.targets)
        return ~self._flags([*self.known, *filter(self.holds_labels, self.names)])

    @cached_property
    def roles(self) -> tuple[Role, ...]:
        """The known covariates, with a measure that each series has counted once. Later training only adds some."""
        return tuple(dict.fromkeys(map(self.role_of, self.known)))

    @cached_property
    def sources(self) -> np.ndarray:
        """(ids, roles): the place in `known` of each column's own covariate, or -1."""
        roles = {role: number for number, role in enumerate(self.roles)}
        rows: dict[str, int] = {"": 0}
        row_of_id = [0, *(rows.setdefault(self.key(name).series, len(rows)) for name in self.names)]
        by_series = np.full((len(rows), len(roles)), -1)
        for place, name in enumerate(self.known):
            role = self.role_of(name)
            by_series[slice(None) if role.is_table_wide else rows[self.key(name).series], roles[role]] = place
        return by_series[row_of_id]

    def targets_among(self, table: Table, ids: Sequence[int]) -> np.ndarray:
        """By column of the table, given their ids. If `sales` is forecast for every series, so is a new series'."""
        flags = self.is_target[ids]
        if self.targets and UNSEEN in ids:
            inputs = {name_key(key.measure) for name, key in self.keys.items() if not self.is_target[self.ids[name]]}
            forecast = {name_key(key.measure) for key in self.keys.values()} - inputs
            flags |= [name in table.keys and name_key(table.keys[name].measure) in forecast for name in table.names]
        return flags

    def key(self, name: str) -> ColumnKey:
        return self.keys.get(name) or ColumnKey("", name)

    def role_of(self, name: str) -> Role:
        return Role(self.key(name).measure, is_table_wide=name not in self.keys)

    def holds_labels(self, name: str) -> bool:
        return name in self.labels or self.key(name).measure in self.labels

    def _flags(self, names: Sequence[str]) -> np.ndarray:
        flags = np.zeros(len(self.names) + 1, dtype=bool)
        flags[[self.ids[name] for name in names]] = True
        return flags

    def ids_of(self, names: Sequence[str]) -> list[int]:
        """The id of each of a table's columns, whatever its case and spacing."""
        return [UNSEEN if place is None else place + 1 for place in match_names(names, self.names)]

    def conform(self, table: Table) -> Table:
        """The table in the model's terms: without the unused covariates, and with labels numbered as in training."""
        table = self._renamed(table)
        if self.dropped or self.known:
            pairs = enumerate(zip(table.names, self.ids_of(table.names), strict=True))
            keep = [at for at, (name, id) in pairs if id != UNSEEN or not self._is_unused(name, table.key(name))]
            if len(keep) < len(table.names):
                table = replace(table, values=table.values[:, keep], names=tuple(table.names[at] for at in keep))
        labels = self._labels_for(table)
        table = renumbered(table, labels)
        report_unseen(table, labels)
        return table

    def _is_unused(self, name: str, key: ColumnKey) -> bool:
        """Of an unseen column: a covariate that was dropped, or a new series' own, which no weight is there for."""
        if name_key(name) in self._dropped_keys or name_key(key.measure) in self._dropped_keys:
            return True
        return any(name_key(name).endswith(f" {name_key(role.name)}") for role in self.roles if not role.is_table_wide)

    @cached_property
    def _dropped_keys(self) -> set[str]:
        return set(map(name_key, self.dropped))

    def _renamed(self, table: Table) -> Table:
        """A long table's names depend on how many measures it has: `north` with one, and `north sales` with more."""
        if not table.keys or not self.keys:
            return table
        by_key = {tuple(map(name_key, key)): name for name, key in self.keys.items()}
        names = tuple(
            name if id != UNSEEN else by_key.get(tuple(map(name_key, table.key(name))), name)
            for name, id in zip(table.names, self.ids_of(table.names), strict=True)
        )
        return replace(table, names=names, keys=dict(zip(names, map(table.key, table.names), strict=True)))

    def _labels_for(self, table: Table) -> Labels:
        """The labels from training, under the table's own spelling of each measure."""
        if not self.labels and not table.labels:
            return {}
        pairs = zip(table.names, self.ids_of(table.names), strict=True)
        measures = {table.key(name).measure: self.key(self.names[id - 1]).measure for name, id in pairs if id != UNSEEN}
        labels = {theirs: self.labels[ours] for theirs, ours in measures.items() if ours in self.labels}
        require_numbers(table, set(measures) - set(labels))
        return labels

    def arrange(self, table: Table) -> tuple[list[int], list[int], np.ndarray]:
        """A table's columns in the model's order: their positions in the table, their ids, and which are targets.

        Unseen columns come last, by name, so that the order of the table changes nothing.
        """
        names, ids = table.names, self.ids_of(table.names)
        is_target = self.targets_among(table, ids)
        self._report(names, ids, has_targets=bool(is_target.any()))
        positions = sorted(range(len(names)), key=lambda at: (ids[at] == UNSEEN, ids[at], natural_key(names[at])))
        return positions, [ids[at] for at in positions], is_target[positions]

    def absent(self, ids: Sequence[int]) -> list[int]:
        """The ids that are not among these."""
        return sorted(set(self.ids.values()) - set(ids))

    def _report(self, names: Sequence[str], ids: list[int], has_targets: bool) -> None:
        absent = [self.names[id - 1] for id in self.absent(ids)]
        unseen = [name for name, id in zip(names, ids, strict=True) if id == UNSEEN]
        # A series that is gone takes its covariates with it.
        series = {""} | {self.key(self.names[id - 1]).series for id in ids if id != UNSEEN and self.is_target[id]}
        if lacking := sorted(name for name in set(self.known) & set(absent) if self.key(name).series in series):
            raise InverterError(f"The model needs the known covariate {quoted(lacking)}, which the data lacks.")
        own_roles = {name_key(role.name) for role in self.roles if not role.is_table_wide}
        if stray := [name for name in unseen if name_key(name) in own_roles]:
            raise InverterError(
                f"Each series has its own {quoted(stray)}, and this table doesn't show whose that is. "
                f"Add the column that names the series, and give it with {option('Reading.id')}."
            )
        if not has_targets:
            wanted = self.targets or sorted(set(self.names) - set(self.known))
            raise InverterError(f"The model forecasts {quoted(wanted)}, and the data has only {quoted(names)}.")
        if unseen:
            log.warning(f"Unseen in training, so used without a learned identity: {quoted(unseen)}.")
        if absent:
            log.warning(f"Trained on, but absent from this data: {quoted(absent)}.")
        if unseen + absent and _are_positions(names):
            log.warning("Columns without names are matched by position. Name them if the first ones have moved.")

    def with_columns(self, table: Table, split: Split) -> "Schema":
        """With the table's new columns added. A column that has a scale keeps it, since what was learned is in it."""
        table = self._renamed(table)
        own_labels = with_new_labels(self._labels_for(table), table, sum(split))
        table = renumbered(table, own_labels)
        spelling = {name_key(measure): measure for measure in self.labels}
        labels = {spelling.get(name_key(measure), measure): own_labels[measure] for measure in own_labels}

        ids = np.array(self.ids_of(table.names))
        added = [name for name, id in zip(table.names, ids, strict=True) if id == UNSEEN]
        places = ids - 1
        places[ids == UNSEEN] = len(self.names) + np.arange(len(added))

        mean = np.append(self.mean, np.zeros(len(added)))
        scale = np.append(self.scale, np.full(len(added), NO_SCALE))
        found_mean, found_scale = column_statistics(table.values, *accumulate(split))
        starts_to_move = (scale[places] == NO_SCALE) & (found_scale != NO_SCALE)
        taken = (ids == UNSEEN) | starts_to_move
        mean[places[taken]] = found_mean[taken]
        scale[places[taken]] = found_scale[taken]
        never_negative = np.append(self.never_negative, np.ones(len(added), dtype=bool))
        never_negative[places + 1] &= ~(table.values < 0).any(axis=0)
        return replace(
            self,
            names=(*self.names, *added),
            mean=mean,
            scale=scale,
            never_negative=never_negative,
            step=self.step or table.step,
            spacing=self.spacing or table.spacing,
            zone=self.zone or (table.source and table.source.zone) or zone_of(table.times),
            closed=self.closed if self.names else table.closed,
            keys={**self.keys, **{name: table.keys[name] for name in added if name in table.keys}},
            labels={**self.labels, **labels},
        )

    def with_roles(self, targets: Sequence[str], known: Sequence[str]) -> "Schema":
        """With these targets, if any are named, and with these known covariates as well as those that it has."""
        targets = self._named(targets, option("Training.target")) or self.targets
        added = sorted(set(self._named(known, option("Training.known"))) - set(self.known))
        known = (*self.known, *added)
        if both := set(targets) & set(known):
            raise InverterError(f"{quoted(sorted(both))} can't be both a target and known in advance.")
        if len(known) == len(self.names):
            raise InverterError("Every column is known in advance, so there is nothing to forecast.")
        if text := list(filter(self.holds_labels, targets)):
            raise InverterError(f"{quoted(text)} holds text, so it can be known in advance but can't be a target.")
        taken_up = {word for name in added for word in (name, self.key(name).measure)}
        dropped = tuple(word for word in self.dropped if word not in taken_up)
        schema = replace(self, targets=tuple(targets), known=known, dropped=dropped)
        forecast = [name for name in self.names if schema.is_target[self.ids[name]]]
        # Each text column of a wide table numbers its labels in its own way, so they can't share a role.
        numeric = [name for name in added if name not in self.labels]
        return replace(schema, keys=assign_series(self.keys, numeric, forecast, earlier=self.known))

    def without(self, roles: Sequence[Role]) -> "Schema":
        """Without the columns of these covariates, which later tables then needn't have. Later columns get new ids."""
        gone = {name for name in self.known if self.role_of(name) in roles}
        places = [place for place, name in enumerate(self.names) if name not in gone]
        return replace(
            self,
            names=tuple(self.names[place] for place in places),
            mean=self.mean[places],
            scale=self.scale[places],
            never_negative=self.never_negative[[UNSEEN, *(place + 1 for place in places)]],
            known=tuple(name for name in self.known if name not in gone),
            keys={name: key for name, key in self.keys.items() if name not in gone},
            dropped=tuple(dict.fromkeys([*self.dropped, *(role.name for role in roles), *sorted(gone)])),
        )

    def _named(self, entries: Sequence[str], setting: str) -> list[str]:
        """The columns that a setting's entries stand for."""
        parts: list[str] = []
        for entry in entries:
            # A comma separates names, unless it is part of one.
            parts += entry.split(",") if self.ids_of([entry]) == [UNSEEN] else [entry]
        found: set[str] = set()
        for part in parts:
            # In a long table, `price` stands for `north price` and `south price`.
            group = self._columns_of_measure(part) if self.ids_of([part]) == [UNSEEN] else []
            if group or self.ids_of([part]) != [UNSEEN] or name_key(part) not in map(name_key, self.dropped):
                found.update(group or require_names([part], self.names, setting))
        return sorted(found)

    def _columns_of_measure(self, measure: str) -> list[str]:
        """A column whose series is not on record goes by its last words, if another ends in them too."""
        measure = name_key(measure)
        group = [name for name in self.names if name in self.keys and name_key(self.keys[name].measure) == measure]
        others = [name for name in self.names if name not in self.keys or not group]
        alike = [name for name in others if name_key(name).endswith(f" {measure}")]
        return group + alike if len(group + alike) > 1 else group


def _are_positions(names: Sequence[str]) -> bool:
    return all(name == str(position) for position, name in enumerate(names))
