"""Splits a series into a baseline and the effects of inputs, the calendar and structural zeros.

Members forecast the baseline, and the effects of the steps ahead are put back.
"""
