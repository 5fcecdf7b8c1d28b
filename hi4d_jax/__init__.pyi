from .commands.animate import animate as animate
from .commands.avatar import learn_avatar as learn_avatar
from .commands.body import import_body as import_body
from .commands.evaluate_bodies import evaluate_bodies as evaluate_bodies
from .commands.evaluate_geometry import evaluate_geometry as evaluate_geometry
from .commands.export import export as export
from .commands.keypoints import triangulate as triangulate
from .commands.overlay import overlay as overlay
from .commands.register import register as register
from .commands.render import render as render
from .commands.stats import contact_stats as contact_stats
from .commands.track import track as track
from .commands.view import open_viewer as open_viewer
from .config import AvatarConfig as AvatarConfig
from .config import Config as Config
from .config import SoloConfig as SoloConfig
from .config import TrackingConfig as TrackingConfig
from .config import Weights as Weights
from .errors import InputError as InputError
from .pipeline.job import Job as Job
from .pipeline.job import open_clip as open_clip
from .results.report import Report as Report
from .results.result import Result as Result
from .results.tables import Table as Table
from .synthetic.clips import generate as generate

__version__: str
