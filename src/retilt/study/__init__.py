"""The two samples of one call: read, checked, and looked over before any fit."""

from retilt.study.coverage import Coverage, Gap, cover
from retilt.study.reading import choose_columns, read_study
from retilt.study.sides import Side, Study

__all__ = ["Coverage", "Gap", "Side", "Study", "choose_columns", "cover", "read_study"]
