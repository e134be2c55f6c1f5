"""How rows are split over ranks, and how ranks talk."""
