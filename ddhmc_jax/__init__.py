"""Data-driven Hamiltonian Monte Carlo for NumPyro and BlackJAX."""

from ddhmc_jax._jax.devices import spread
from ddhmc_jax.adaptation.algorithm import ddhmc_adaptation
from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.clips.outline import landmarks
from ddhmc_jax.clips.tracks import MissingDataWarning
from ddhmc_jax.features.cycles import gait_cycle
from ddhmc_jax.features.dtw.distance import Alignment, dtw, dtw_matrix, dtw_path
from ddhmc_jax.features.energy import Energies, action, energies, hes, normalize, springs
from ddhmc_jax.features.hog import hog
from ddhmc_jax.features.shape import shape_distance
from ddhmc_jax.features.templates import gai, gai_distance, gei, mei, mhi
from ddhmc_jax.infer.kernel import DDHMC
from ddhmc_jax.infer.run import sample
from ddhmc_jax.io.formats import add_format
from ddhmc_jax.io.read import read, read_all
from ddhmc_jax.io.runs import open_run, run_to_disk
from ddhmc_jax.io.sources import ReadError
from ddhmc_jax.io.store import load, save
from ddhmc_jax.lds.deconvolution import Deconvolution, deconvolve
from ddhmc_jax.lds.identification import SparseFit, fit_sparse_lds
from ddhmc_jax.lds.system import LDS
from ddhmc_jax.mcmc.ddhmc import DDHMCState, ddhmc
from ddhmc_jax.mcmc.informed import guided
from ddhmc_jax.mcmc.presets import ddhmc_motion, ddhmc_shape
from ddhmc_jax.mcmc.proposal import Proposal
from ddhmc_jax.mcmc.transition import DDHMCInfo
from ddhmc_jax.plots.chains import plot_modes
from ddhmc_jax.plots.motion import plot_alignment, plot_hes, plot_phase, plot_poses, plot_templates
from ddhmc_jax.plots.scores import plot_confusion, plot_distances, plot_match_curves
from ddhmc_jax.plots.spikes import plot_segments, plot_spikes
from ddhmc_jax.recognition.annotation import Annotation, annotate
from ddhmc_jax.recognition.body import BodyFit, fit_body
from ddhmc_jax.recognition.classifier import SpikeClassifier
from ddhmc_jax.recognition.evaluation import Evaluation, evaluate
from ddhmc_jax.recognition.gallery import Gallery
from ddhmc_jax.recognition.kernels import DDHMCMotion, DDHMCShape
from ddhmc_jax.recognition.model import clip_model
from ddhmc_jax.recognition.pathways import Pathway
from ddhmc_jax.recognition.recognize import Recognition, recognize
from ddhmc_jax.recognition.segmentation import Segmentation, segment
from ddhmc_jax.recognition.sequence import SequenceModel, sequence_model
from ddhmc_jax.recognition.spike_model import SpikeModel, spike_model
from ddhmc_jax.sampling.bridge import Evidence
from ddhmc_jax.sampling.evidence import log_evidence
from ddhmc_jax.sampling.logdensity import find_proposal
from ddhmc_jax.sampling.result import Result
from ddhmc_jax.sampling.summary import ModeSummary, mode_summary
from ddhmc_jax.sampling.verdict import SamplingWarning

__all__ = [
    "DDHMC",
    "LDS",
    "Alignment",
    "Annotation",
    "BodyFit",
    "Clip",
    "DDHMCInfo",
    "DDHMCMotion",
    "DDHMCShape",
    "DDHMCState",
    "Deconvolution",
    "Energies",
    "Evaluation",
    "Evidence",
    "Gallery",
    "MissingDataWarning",
    "ModeSummary",
    "Pathway",
    "Proposal",
    "ReadError",
    "Recognition",
    "Result",
    "SamplingWarning",
    "Segmentation",
    "SequenceModel",
    "SparseFit",
    "SpikeClassifier",
    "SpikeModel",
    "action",
    "add_format",
    "annotate",
    "clip_model",
    "ddhmc",
    "ddhmc_adaptation",
    "ddhmc_motion",
    "ddhmc_shape",
    "deconvolve",
    "dtw",
    "dtw_matrix",
    "dtw_path",
    "energies",
    "evaluate",
    "find_proposal",
    "fit_body",
    "fit_sparse_lds",
    "gai",
    "gai_distance",
    "gait_cycle",
    "gei",
    "guided",
    "hes",
    "hog",
    "landmarks",
    "load",
    "log_evidence",
    "mei",
    "mhi",
    "mode_summary",
    "normalize",
    "open_run",
    "plot_alignment",
    "plot_confusion",
    "plot_distances",
    "plot_hes",
    "plot_match_curves",
    "plot_modes",
    "plot_phase",
    "plot_poses",
    "plot_segments",
    "plot_spikes",
    "plot_templates",
    "read",
    "read_all",
    "recognize",
    "run_to_disk",
    "sample",
    "save",
    "segment",
    "sequence_model",
    "shape_distance",
    "spike_model",
    "spread",
    "springs",
]
