"""A profile as an HTML page."""

from ffexport.profile import tables
from ffexport.profile.record import HeldOut, Profile, Target
from ffreport import Bars, Cell, Facts, Lines, Page, Section, Series, Table, Text
from ffreport.charts import Chart
from ffruntime.base.units import MILLISECONDS, show
from ffruntime.graph.network import EARLY_EXIT, ONE_PASS

OPTIMISM = (
    "Errors are those of the float model on the validation data, which also chose any exits and thresholds. "
    "Expect a little more on new data; ffrun eval measures it."
)
ALWAYS_ON = (
    "Load is the share of one core that the front end and the network take while no window is silent. A board keeps up "
    "if even the slow end is within 100%. Energy is for that time alone, without sleep or the sensor."
)
BASES = [
    ["measured", "Recorded by ffrun profile on that board."],
    ["emulated", "From the C bundle, compiled for that core and run in an emulator. Instructions are not cycles."],
    ["estimated", "Worked out from the network and the board's facts. Nothing ran on the board."],
]


def profile_page(profile: Profile) -> Page:
    several = len(profile.targets) > 1
    note = "Limits are what the board has, less a reserve for your application. Latency is for one pass on one core."
    load = tables.load_table(profile)
    sections = [
        Section("", [_headline(profile)]),
        Section("Boards" if several else f"On {next(iter(profile.targets))}", [_boards(profile), Text(note, "note")]),
        *([Section("Always on", [load, Text(ALWAYS_ON, "note")])] if load.rows else []),
        Section("Layers", [tables.layers_table(profile), *_layer_charts(profile)]),
        Section("Modes", [tables.modes_table(profile), *_exit_charts(profile), Text(OPTIMISM, "note")]),
        *(Section(_heading(name, target), _target_blocks(target), several) for name, target in profile.targets.items()),
        Section("How far to trust each figure", [Table(["Basis", "Meaning"], BASES, text_columns=2), *_trust(profile)]),
    ]
    return Page(
        profile.title,
        sections,
        f"Memory and latency of the {profile.precision} model, on {tables.shape(profile.input)} inputs",
    )


def _headline(profile: Profile) -> Facts:
    fitting = sum(target.fits for target in profile.targets.values())
    fits = f"{fitting} of {len(profile.targets)} targets" if len(profile.targets) > 1 else "yes" if fitting else "no"
    return Facts(
        {
            "Fits": Cell(fits, tone="good" if fitting else "bad"),
            **_error(profile),
            "MACs in one pass": tables.count(profile.macs),
            "Weights": tables.size(profile.weight_bytes),
        }
    )


def _error(profile: Profile) -> dict[str, Cell]:
    shown = profile.test or HeldOut(profile.modes[ONE_PASS].error, "float", profile.persistence_error)
    note = f"as {shown.precision}"
    if shown.persistence_error is not None:
        note += f"; repeating the last value: {tables.error(profile, shown.persistence_error)}"
    name = tables.error_name(profile, "Test" if profile.test else "Validation")
    return {name: Cell(tables.error(profile, shown.error), note)}


def _boards(profile: Profile) -> Table | Facts:
    table = tables.targets_table(profile)
    figures = zip(table.columns[table.text_columns :], table.rows[0][table.text_columns :], strict=True)
    return table if len(table.rows) > 1 else Facts(dict(figures))


def _layer_charts(profile: Profile) -> list[Chart]:
    layers = profile.layers
    names = [f"layer {number}" for number in range(1, len(layers) + 1)]
    memory = [
        Series("weights", [layer.weight_bytes / 1024 for layer in layers]),
        Series("activations", [layer.activation_bytes / 1024 for layer in layers]),
    ]
    return [
        Bars("Arithmetic", [Series("", [layer.macs / 1e6 for layer in layers])], names, x_label="million MACs"),
        Bars("Memory", memory, names, x_label="KB"),
    ]


def _exit_charts(profile: Profile) -> list[Chart]:
    early = profile.modes.get(EARLY_EXIT)
    if early is None or not early.curve:
        return []
    curve = Series("other thresholds", [error for _, error in early.curve], [macs / 1e6 for macs, _ in early.curve])
    points = [
        Series(name, [profile.modes[name].error], [profile.modes[name].mean_macs / 1e6])
        for name in (EARLY_EXIT, ONE_PASS)
    ]
    shares = Series("", [100 * share for share in early.exits.values()])
    return [
        Lines(
            "Early exit: error against cost",
            [curve, *points],
            x_label="mean million MACs",
            y_label="validation error, %",
        ),
        Bars(
            "Where samples stop",
            [shares],
            [f"layer {layer}" for layer in early.exits],
            x_label="% of validation samples",
        ),
    ]


def _heading(name: str, target: Target) -> str:
    return f"{name}: {target.board.description}" if target.board.description else name


def _target_blocks(target: Target) -> list[Text | Table]:
    board = target.board
    facts = [f"{board.core} at {board.mhz:g} MHz." if board.mhz else f"Core: {board.core}."]
    for name, total, reserved in (
        ("RAM", board.ram_bytes, board.reserved_ram_bytes),
        ("Flash", board.flash_bytes, board.reserved_flash_bytes),
    ):
        if total:
            facts.append(f"{name}: {tables.size(total)}, of which {tables.size(reserved)} is reserved.")
    if board.timed_like:
        facts.append(f"No published run has this setup, so a {board.timed_like} stands in for its speed.")
    for record in target.measurements:
        facts.append(
            f"Measured on {record.machine} with {record.engine}, {record.threads} thread(s), "
            f"on {record.inputs} inputs; start-up took {show(record.startup_ms, MILLISECONDS)}."
        )
    unknown = Text("No published run has a core like this one, so latency must be measured on the board.", "warning")
    return [
        Text(" ".join(facts)),
        tables.latency_table(target) if any(target.modes.values()) else unknown,
        tables.memory_table(target),
        tables.layer_costs_table(target),
        *([Text(f"Sources: {'; '.join(board.sources)}", "note")] if board.sources else []),
    ]


def _trust(profile: Profile) -> list[Text]:
    method = (
        "Latency estimates scale published runs of other networks, mostly on other engines, to this model's MACs. "
        "Energy is that range times the board's published power, where there is one."
    )
    return [Text(method), *(Text(tables.check_sentence(kind, check)) for kind, check in profile.estimate_check.items())]
