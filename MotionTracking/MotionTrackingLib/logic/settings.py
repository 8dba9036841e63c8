"""All that a user can set. The panel's inputs show these, and a script can set them too."""

from slicer.i18n import tr as _

from anatomyrt.motion.estimate import TrackerSettings
from anatomyrt.motion.management.margins import StrategySettings
from anatomyrt.motion.management.strategies import STRATEGIES
from anatomyrt.motion.validation.tolerances import DEFAULT_TOLERANCES
from anatomyrt.slicer_support.logic.settings import (
    Choice,
    DicomSetting,
    NodeSetting,
    PathSetting,
    Setting,
    Settings,
)
from anatomyrt.workflows.motion.options import FourDCTOptions

# Scenes store these texts.
FOURDCT_FOLDER, FOURDCT_FILE = "Folder (DICOM or volumes)", "Sequence file"
WITH_4DCT, FILE, FOLDER, SCENE = "With the 4DCT, or none", "File", "Folder", "Scene"
DATABASE = "DICOM database"
AS_STATED, BY_NAME = "As the files or names say", "As each name says"
AS_SCANNED = "From the images"
RECORDING, CAMERA_NODE = "Recorded frames", "Model node (a camera)"
CT_ONLY, CONTOURS, TRACKING, LIVE = "CT only", "Contours and motion", "Tracking error", "Live"
SCAN_CHECK, STRATEGY, DOSE = "Scan check", "The chosen strategy", "Dose with motion"
LOOP = "Hysteresis loop"
MANAGE, BUILD, TREAT = "manage", "build", "treat"
PHASES, USUAL_IMAGE, MID_POSITION = "The 4DCT's phases", "As suits the strategy", "Mid-position"
IMAGE_KINDS = {"Average": "average", "MIP": "mip", MID_POSITION: "mid-position"}
INHALES = {"As the file suggests": None, "Up": "up", "Down": "down"}
BREATH, GATE = "The whole breath", "A gate"
SESSION, GATED_SESSION = "A tracked session", "A tracked session, while its gate was open"
TEXTS = {
    FOURDCT_FOLDER: _("Folder (DICOM or volumes)"),
    FOURDCT_FILE: _("Sequence file"),
    DATABASE: _("DICOM database"),
    WITH_4DCT: _("With the 4DCT, or none"),
    FILE: _("File"),
    FOLDER: _("Folder"),
    SCENE: _("Scene"),
    AS_STATED: _("As the files or names say"),
    BY_NAME: _("As each name says"),
    AS_SCANNED: _("From the images"),
    RECORDING: _("Recorded frames"),
    CAMERA_NODE: _("Model node (a camera)"),
    CT_ONLY: _("CT only"),
    CONTOURS: _("Contours and motion"),
    LOOP: _("Hysteresis loop"),
    TRACKING: _("Tracking error"),
    LIVE: _("Live"),
    SCAN_CHECK: _("Scan check"),
    STRATEGY: _("The chosen strategy"),
    DOSE: _("Dose with motion"),
    PHASES: _("The 4DCT's phases"),
    USUAL_IMAGE: _("As suits the strategy"),
    **dict(zip(IMAGE_KINDS, (_("Average"), _("MIP"), _("Mid-position")), strict=True)),
    **dict(zip(INHALES, (_("As the file suggests"), _("Up"), _("Down")), strict=True)),
    BREATH: _("The whole breath"),
    GATE: _("A gate"),
    SESSION: _("A tracked session"),
    GATED_SESSION: _("A tracked session, while its gate was open"),
}
"""What the panel shows for each, in the user's language."""


class MotionSettings(Settings):
    task = Choice(BUILD, MANAGE, TREAT)
    image = Setting(PHASES)
    mode = Setting(CT_ONLY)
    structure = Setting("")

    fourdct_source = Choice(FOURDCT_FOLDER, DATABASE, FOURDCT_FILE, SCENE)
    fourdct_folder = PathSetting()
    fourdct_file = PathSetting()
    fourdct_dicom = DicomSetting()
    fourdct_node = NodeSetting()

    contours_source = Choice(WITH_4DCT, DATABASE, FILE, FOLDER, SCENE)
    contours_file = PathSetting()
    contours_folder = PathSetting()
    contours_dicom = DicomSetting()
    contours_node = NodeSetting()
    contours_phase = Setting(AS_STATED)
    same_patient = Setting(False)
    insist_on_phase = Setting(False)
    targets = Setting("")
    points = PathSetting()
    position = Choice(AS_SCANNED, "HFS", "HFP", "FFS", "FFP", "HFDL", "HFDR", "FFDL", "FFDR")
    vertices = Setting(FourDCTOptions.vertices)
    interior = Setting(True)

    trace = PathSetting()
    scanned_s = Setting("")
    inhale = Choice(*INHALES)

    systematic_mm = Setting(f"{StrategySettings.systematic_mm:g}")
    random_mm = Setting(f"{StrategySettings.random_mm:g}")
    delineation_mm = Setting(f"{StrategySettings.delineation_mm:g}")
    penumbra_mm = Setting(StrategySettings.penumbra_mm)
    isodose_percent = Setting(StrategySettings.isodose_percent)
    phase_gate = Setting("")
    amplitude_gate_percent = Setting(StrategySettings.amplitude_gate_percent)
    igtvs = Setting("")
    strategy = Choice(*STRATEGIES)
    plan_on = Setting(USUAL_IMAGE)
    reason = Setting("")
    contours_on = Choice(*IMAGE_KINDS)

    dose_source = Choice(FILE, DATABASE, SCENE)
    dose_file = PathSetting()
    dose_dicom = DicomSetting()
    dose_node = NodeSetting()
    dose_over = Choice(BREATH, GATE, SESSION, GATED_SESSION)
    dose_gate = Setting("")
    session = PathSetting()
    static_on = Setting(MID_POSITION)
    metrics = Setting("D98%; D95%; Dmean; D2%")
    prescription_gy = Setting(0.0)
    relative_gy = Setting(0.0)

    centre_mm = Setting(DEFAULT_TOLERANCES["centre_mm"])
    dice = Setting(DEFAULT_TOLERANCES["dice"])
    hausdorff_mm = Setting(DEFAULT_TOLERANCES["hausdorff_mm"])
    lung_centre_mm = Setting(DEFAULT_TOLERANCES["lung_centre_mm"])
    lung_dice = Setting(DEFAULT_TOLERANCES["lung_dice"])
    lung_hausdorff_mm = Setting(DEFAULT_TOLERANCES["lung_hausdorff_mm"])
    comment = Setting("")
    show_variants = Setting(False)

    export_itv = Setting(True)

    live_source = Choice(RECORDING, CAMERA_NODE)
    frames = PathSetting()
    skin_node = NodeSetting()
    latency_ms = Setting(0)
    gate_radius_mm = Setting(TrackerSettings.gate_radius_mm)
    gate_percent = Setting("")
    gate_margin_mm = Setting(TrackerSettings.gate_margin_mm)
    xray = Setting("")
    live_target = Setting("")
    model_file = PathSetting()
    camera = PathSetting()
    day = PathSetting()
    day_contours = PathSetting()

    OF_PATIENT = (
        contours_source,
        contours_dicom,
        contours_phase,
        same_patient,
        insist_on_phase,
        targets,
        live_target,
        gate_percent,
        xray,
        Settings.show_name,
        points,
        position,
        model_file,
        camera,
        day,
        day_contours,
        *(trace, scanned_s, inhale, phase_gate, igtvs, strategy, plan_on, reason),
        *(dose_source, dose_file, dose_dicom, dose_node, dose_over, dose_gate, session),
        *(static_on, prescription_gy, relative_gy),
    )
    """These belong to one patient's 4DCT, and are cleared when another is loaded."""
