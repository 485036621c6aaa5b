"""The names under which our data travels in the objects of pytest and xdist."""

ROWS = "nvlibs_rows"  # Of a TestReport: the item's rows.
ENVIRONMENT = "nvlibs_environment"  # Of a TestReport: what the item ran on, as JSON.
WORKER_SETUP = "nvlibs_setup"  # In an xdist worker's input: the plan, and its own settings.
DEATHS = "nvlibs_deaths"  # In an xdist worker's output: its WorkerClient's `deaths`.
START_ERROR = "nvlibs_start_error"  # In an xdist worker's output: why it could not start.
