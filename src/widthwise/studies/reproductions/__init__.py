"""The papers' figures and tables, recomputed. Each module here offers some `@reproduction`s."""
