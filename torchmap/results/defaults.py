"""What the analyses, the report and the command assume alike, so that their numbers agree."""

SAMPLES = 50  # for an interval. Student's t allows for so few; more only steady its width.
SEED = 0
CONFIDENCE = 0.25  # from which a detection is taken seriously, as in Ultralytics' predictions
