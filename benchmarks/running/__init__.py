"""Runs the rows. The process that directs a run (`launch`, `building`, `schedule`, `pool`) imports
no torch. All the work is done by workers, which it can stop and replace.
"""
