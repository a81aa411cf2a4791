"""The problems that validation reports, each with its outcome, cause and cure."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, StrEnum
from os.path import commonprefix

from maskwright.core.grouping import group_by
from maskwright.core.wording import some

logger = logging.getLogger(__name__)
EXAMPLES = 5


class Outcome(StrEnum):
    """What a problem leads to, from the mildest to the gravest."""

    NOTE = "note"
    REPAIRED = "repaired"
    WARNING = "warning"
    DROPPED = "dropped"
    REFUSED = "refused"


_NOTE, _REPAIRED, _WARNING, _DROPPED, _REFUSED = Outcome


class Problem(Enum):
    """A kind of problem: its outcome, its cause, and what was or should be done."""

    def __init__(self, outcome: Outcome, cause: str, action: str) -> None:
        self.outcome, self.cause, self.action = outcome, cause, action

    # Files
    UNUSABLE = _REFUSED, "The data can't be used as it is", ""
    DAMAGED_DATASET_FILE = (
        _REFUSED,
        "An annotation file is damaged",
        "Correct it at that place, or export it again.",
    )
    DAMAGED_LABEL_FILE = (
        _DROPPED,
        "An image's annotation file is damaged",
        "The image is left out. Correct the file, or save it again.",
    )
    DAMAGED_ROW = (
        _DROPPED,
        "An image's row in a table can't be read",
        "The image is left out. Correct the row.",
    )
    FILE_PASSED_OVER = _WARNING, "A file was not used", "To read it, give its own path."
    LABELS_NOT_USED = _WARNING, "Some label files were not used", ""
    OTHER_FILES = _NOTE, "Some files are neither images nor labels that were read", ""
    UNREAD_IMAGES = (
        _WARNING,
        "Some files may be images, but their type is not read",
        "They are left out. To use them, save them as TIFF, PNG or JPEG.",
    )
    UNOPENED_FILES = (
        _WARNING,
        "Some files or folders can't be opened",
        "They are left out. Mend the link or the permissions, or move the folder further up.",
    )
    UNREAD_FIELD = (
        _WARNING,
        "Some fields are not read",
        "The labels are used without them. --class-attribute NAME takes the classes from one, and "
        "--ignore-fields NAME stops this warning.",
    )
    DECISIVE_FIELD = (
        _REFUSED,
        "A field that is not read may change the objects' shapes or classes",
        "If it holds the classes, give --class-attribute NAME. If it changes neither, give "
        "--ignore-fields NAME. Otherwise apply it to the labels, and remove it.",
    )
    MISSING_SPLIT = (
        _WARNING,
        "A split's folder or list is not there",
        "Splits are taken from the folders' names instead. Correct the path.",
    )
    AMBIGUOUS_IMAGE = (
        _REFUSED,
        "Several images fit an annotation",
        "Put the folder in the annotation's file name, or move the other image away.",
    )
    CONFLICTING_FILES = (
        _REFUSED,
        "Two annotation files label one image differently",
        "Give the path of the one to use, or move the other away.",
    )
    REPEATED_NAME = (
        _REFUSED,
        "A file lists one image twice, with different labels",
        "If they were two images, as frames of two videos are, give each its own name or folder. "
        "If it is one, list it once.",
    )
    REPEATED_ANNOTATION = _NOTE, "An image is annotated twice", "It is used once."
    REPEATED_ID = _REFUSED, "One id stands for two things", "Give each an id of its own."
    INTERPRETATION = _NOTE, "The labels were read as follows", ""
    UNSURE_INTERPRETATION = (
        _WARNING,
        "The labels could be read in more than one way",
        "Check that this is the right one.",
    )

    # Images
    MISSING_IMAGE = (
        _DROPPED,
        "An annotated image is missing",
        "Its labels are left out. Restore the image, or delete its annotation.",
    )
    DAMAGED_IMAGE = (
        _DROPPED,
        "An image can't be decoded",
        "It is left out. Replace it with a good copy.",
    )
    UNUSABLE_IMAGE = _REFUSED, "An image can't be used as it is", ""
    MIXED_CHANNELS = (
        _REFUSED,
        "Images have different numbers of channels",
        "Pick channels that all of them have with --channels, or remove the odd ones.",
    )
    CHANNEL_NAMES = _NOTE, "The images name their channels", "--channels picks some, by number."
    CHANNEL_ORDER = (
        _WARNING,
        "Images have the same channels in different orders",
        "The model takes channels by number. Save them in one order.",
    )
    NOT_AMONG_THE_SOUND = (
        _NOTE,
        "Images outside the folders of sound parts have no labels, and are skipped",
        "If they are sound too, give their folder as well.",
    )
    UNLABELLED_SKIPPED = (
        _NOTE,
        "Images with no annotation are skipped",
        "If they hold no objects, --unlabelled empty trains on them as background.",
    )
    UNLABELLED_EMPTY = (
        _NOTE,
        "Images with no annotation are taken to hold no objects",
        "If they are just not labelled yet, use --unlabelled skip.",
    )
    PRESUMED_EMPTY = (
        _WARNING,
        "An image came with no labels, and version 0.2 marked it as finished",
        "It is taken to hold no objects. Open the project in `maskwright label`, which asks.",
    )
    UNFINISHED_IMAGE = (
        _WARNING,
        "An image has labels, but is not marked as finished",
        "It is left out. Finish it, or a rectangle of it, in `maskwright label`.",
    )
    NOT_DECODED = (
        _NOTE,
        "There was no time to decode every image",
        "`maskwright check` decodes them all.",
    )
    WRONG_DECLARED_SIZE = (
        _WARNING,
        "The declared size is not the image's",
        "The labels fit the image and are used as they are. Look at them with check --report.",
    )
    RESIZED_IMAGE = (
        _REPAIRED,
        "The image was resized after it was labelled",
        "Its labels are scaled to match.",
    )
    TURNED_IMAGE = (
        _REPAIRED,
        "The labels were drawn without the image's EXIF rotation",
        "They are turned to match. Look at them with check --report.",
    )
    AMBIGUOUS_SIZE = (
        _REFUSED,
        "The declared size is not the image's, and the labels may belong to either",
        "Restore the image that was labelled or, if the labels are right, correct the size.",
    )
    WRONG_MASK_SIZE = (
        _DROPPED,
        "A mask is not the size of its image",
        "The image is left out. Save the mask at the image's size.",
    )
    SMOOTHED_MASK = (
        _REPAIRED,
        "A black and white mask has greys, from smoothing or JPEG",
        "It is cut at half brightness.",
    )
    SMEARED_MASK = (
        _REPAIRED,
        "JPEG or smoothing has smeared a mask's colours",
        "Each pixel takes its region's colour. Look at them with check --report, and save as PNG.",
    )

    # Objects
    DAMAGED_OBJECT = _DROPPED, "An object can't be read", "It is left out. Correct or redraw it."
    NOT_A_NUMBER = (
        _DROPPED,
        "A coordinate is not a finite number",
        "The object is left out. Redraw it.",
    )
    NO_AREA = _DROPPED, "An object has no area", "It is left out. Redraw or delete it."
    STRAY_CLICK = (
        _DROPPED,
        "A box is a single pixel or less",
        "It is left out as a stray click. Coordinates must be in pixels, not fractions.",
    )
    NOT_A_REGION = _DROPPED, "A point or a line encloses nothing", "It is left out."
    OUTSIDE_IMAGE = (
        _DROPPED,
        "An object lies outside its image",
        "It is left out. Redraw or delete it.",
    )
    DUPLICATE_OBJECT = _DROPPED, "An object is a duplicate of another", "One of them is kept."
    TWO_CLASSES = (
        _WARNING,
        "Duplicate boxes have different classes",
        "Both are kept. Delete one if it is wrong.",
    )
    DAMAGED_KEYPOINTS = (
        _DROPPED,
        "An object's keypoints can't be read",
        "They are left out. Correct them, and give each animal a group of its own.",
    )
    SWAPPED_CORNERS = _REPAIRED, "A box's corners are swapped", "They are put in order."
    HOLE_CUT = _NOTE, "A shape lies on top of an object", "It is cut out of that object."
    PAST_EDGE = _REPAIRED, "An object runs past the image's edge", "It is clipped."
    SLIVER = _REPAIRED, "A part of an outline has under three corners", "That part is left out."
    UNUSABLE_MASK = _REPAIRED, "An object's mask is unusable", "Only its box is used. Redraw it."
    BOX_OFF_MASK = _REPAIRED, "A box does not fit its mask", "The mask's own box is used."
    POINT_OFF_IMAGE = (
        _DROPPED,
        "A keypoint lies outside its image",
        "It is taken as unlabelled. Move or delete it.",
    )
    MOSTLY_OFF_IMAGE = (
        _REFUSED,
        "Many keypoints lie outside their images",
        "Restore the images that were labelled, at their size then, or correct the coordinates.",
    )
    SWAPPED_SIDES = (
        _WARNING,
        "Left and right keypoints are probably swapped",
        "They lie the other way round on most objects. Look at them with check --report.",
    )
    SIMILAR_KEYPOINTS = (
        _WARNING,
        "Keypoints' names differ only in case or spacing",
        "They stay apart. If they are one point, spell them alike.",
    )
    UNUSED_KEYPOINT = (
        _WARNING,
        "A keypoint is never labelled",
        "It can't be learnt. Label it, or take it off the list of points.",
    )
    MOSTLY_CROWDS = (
        _WARNING,
        "Many objects are marked as crowds or as difficult, and those are not learnt",
        "If each is one object, set its iscrowd or difficult to 0.",
    )
    TINY_OBJECTS = (
        _WARNING,
        "Many objects of an image are specks of a few pixels",
        "That often comes of a noisy or resized mask. Look at them with check --report.",
    )
    WHOLE_IMAGE_OBJECTS = (
        _WARNING,
        "In most images, one object among others spans the whole picture",
        "If it is the background, give it the value 0, or drop its class with --class-map NAME=.",
    )
    SOME_WITHOUT_MASKS = (
        _WARNING,
        "Some objects have a box but no mask",
        "They teach boxes only. Outline them to teach masks too.",
    )
    PIXEL_COORDINATES = (
        _REFUSED,
        "YOLO coordinates are not fractions of the image, so x, y may be a centre or a corner",
        "Write centre x, centre y, width and height, each divided by the image's width or height.",
    )
    FRACTION_COORDINATES = (
        _REFUSED,
        "No coordinate is above 1, so they are fractions of the image and not pixels",
        "Multiply each by the image's width or height.",
    )
    CORNER_BOXES = (
        _REFUSED,
        "The boxes look like [x0, y0, x1, y1], but COCO's are [x, y, width, height]",
        "Subtract x0 from x1 and y0 from y1.",
    )
    MOSTLY_PAST_EDGE = (
        _REFUSED,
        "Most objects run far past the edges of their images",
        "Restore the images that were labelled, or correct the coordinates.",
    )
    TOO_MUCH_LOST = (
        _REFUSED,
        "Too much of the dataset would be lost",
        "Correct what is listed as dropped, or delete those annotations.",
    )

    # Classes and splits
    UNKNOWN_CLASS = (
        _REFUSED,
        "A class number has no name",
        "Add the name (YOLO counts from 0, and takes --classes), or correct the number.",
    )
    NO_CLASS = (
        _DROPPED,
        "An object has no class, while others do",
        "It is ignored in training. Give it a class, or name all such by --class-map object=NAME.",
    )
    NOTHING_TO_LEARN = _WARNING, "Nothing can be learnt from the training images", ""
    CLASS_FOR_EACH_OBJECT = (
        _WARNING,
        "Nearly every object has a class of its own",
        "If the names only number the objects, merge them with --class-map old=new.",
    )
    UNUSED_CLASSES = (
        _NOTE,
        "Some declared classes are never used",
        "These labels can neither teach nor score them.",
    )
    CLASSES_LEFT_OUT = _NOTE, "A class is left out", ""
    ABSENT_CLASS = _WARNING, "An option names a class that is not there", "Check its spelling."
    CLASSES_RENAMED = (
        _WARNING,
        "--classes replaces the dataset's own names",
        "To keep only some classes, spell them as the dataset does.",
    )
    NUMBERS_FOR_NAMES = (
        _WARNING,
        "VIA stores an option's number, so that is the name of its class",
        "To use the descriptions instead, add the flag below.",
    )
    IDLE_OPTION = _WARNING, "An option has no effect on this data", ""
    NUMBERED_DIFFERENTLY = (
        _WARNING,
        "A class is numbered differently in two files",
        "Classes are matched by name, so check that each file's names are right.",
    )
    LISTS_DISAGREE = (
        _WARNING,
        "Two lists number the classes differently",
        "The YAML file counts. If the labels were made with the other list, correct its names.",
    )
    SIMILAR_CLASSES = (
        _WARNING,
        "Class names differ only in case or spacing",
        "They stay apart. To merge them, use --class-map old=new.",
    )
    RARE_CLASS = (
        _WARNING,
        "A class is very rare",
        "Label more of it, or merge or drop it with --class-map.",
    )
    NOT_IN_TRAINING = (
        _WARNING,
        "A class is missing from the training split",
        "It can't be learnt. Move some of its images to training.",
    )
    NOT_IN_SPLIT = _WARNING, "A class is missing from a split", "It can't be scored there."
    LEAKED_IMAGE = (
        _WARNING,
        "The same picture is in training and in validation or test",
        "`train` and `eval` leave one of the two out, so that scores are not too high.",
    )


@dataclass(frozen=True, slots=True)
class Finding:
    """One occurrence of a problem, with the file, image and object that it is about.

    Attributes:
        item: the object, as the annotation file counts it.
        brief: a word or two that can stand for it in a list of many.
    """

    problem: Problem
    file: str = ""
    detail: str = ""
    image: str = ""
    item: str = ""
    brief: str = ""

    def __str__(self) -> str:
        # The folders that the image shares with the file are said once.
        shared = commonprefix([self.file, self.image]).rfind("/") + 1  # noqa: RUF071
        image = self.image[shared:] if self.image != self.file else ""
        place = ", ".join(filter(None, (self.file, image, self.item)))
        return ": ".join(filter(None, (place, self.detail)))

    def to_json(self) -> dict[str, str]:
        return {
            "outcome": self.problem.outcome.value,
            "problem": self.problem.name.lower(),
            "file": self.file,
            "image": self.image,
            "object": self.item,
            "cause": self.problem.cause,
            "detail": self.detail,
            "action": self.problem.action,
        }


@dataclass(frozen=True)
class Group:
    """The findings of one problem."""

    problem: Problem
    findings: list[Finding]

    @property
    def headline(self) -> str:
        """The problem's cause, how often it was found, and what was or should be done."""
        is_counted = len(self.findings) > 1 and self.problem is not Problem.INTERPRETATION
        count = f" ({len(self.findings):,})" if is_counted else ""
        return f"{self.problem.cause}{count}. {self.problem.action}".strip()

    def __str__(self) -> str:
        return f"{self.problem.outcome.capitalize()}: {self._with_examples()}"

    def log(self) -> None:
        """Log a note as information, and all else as a warning, which the log itself labels."""
        if self.problem.outcome is Outcome.NOTE:
            logger.info("%s", self)
        else:
            logger.warning("%s", self._with_examples())

    def _with_examples(self) -> str:
        lines = [self.headline]
        if len(self.findings) > EXAMPLES and all(finding.brief for finding in self.findings):
            return f"{lines[0]}\n  {some(finding.brief for finding in self.findings)}"
        lines += [f"  {finding}" for finding in self.findings[:EXAMPLES]]
        if (more := len(self.findings) - EXAMPLES) > 0:
            lines.append(f"  and {more:,} more; `maskwright check --json` lists them all")
        return "\n".join(lines)


def grouped(findings: Iterable[Finding]) -> list[Group]:
    """Group findings by problem, with the gravest last, where a terminal leaves it in view."""
    by_problem = group_by(findings, lambda finding: finding.problem)
    groups = [Group(problem, found) for problem, found in by_problem.items()]
    return sorted(groups, key=lambda group: list(Outcome).index(group.problem.outcome))
