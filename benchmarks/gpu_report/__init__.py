"""One command that builds, checks and times the engine on a GPU: see docs/gpu-report.md.

The process that directs it (`__main__`, `building`, `pool`, `schedule`, `results`, `table`) imports
neither torch nor the engine. All that touches the GPU runs in workers, which it can stop.
"""
