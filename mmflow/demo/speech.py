"""Synthetic speech, in the Sphinx layout.

A phone is a buzz or a hiss through a few resonances. Each speaker has a pitch, a tempo and a vocal
tract length that scales the resonances. Beside each recording, a TIMIT-style `.phn` file gives the
first sample, the end sample and the name of each phone. `etc/demo.dic` is the lexicon.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydantic
import soundfile
from pydantic import PositiveInt

from mmflow.demo import Generator

RATE = 16_000
# Whether it is voiced, its loudness, and its resonances in hertz.
PHONES = {
    "A": (True, 1.0, (730, 1090, 2440)),
    "E": (True, 0.9, (530, 1840, 2480)),
    "I": (True, 0.8, (270, 2290, 3010)),
    "O": (True, 0.9, (500, 800, 2600)),
    "U": (True, 0.8, (300, 870, 2240)),
    "M": (True, 0.3, (250, 1100)),
    "L": (True, 0.5, (360, 1400, 2900)),
    "S": (False, 0.3, (5200, 6500)),
    "SH": (False, 0.35, (2600, 3400)),
    "F": (False, 0.1, (1500, 4000, 6000)),
}
LEXICON = {
    spelling.replace(" ", ""): spelling.split()
    for spelling in [
        *["M A", "S E", "SH O", "F U", "L I", "A M I", "E L F", "O S A", "I SH", "U M E"],
        *["M E S A", "S O F A", "L I M O", "S U SH I", "F A L U", "SH E L"],
    ]
}


@dataclass(frozen=True)
class Speaker:
    """A synthetic voice.

    Attributes:
        pitch: The fundamental frequency in hertz.
        tract: The factor by which the vocal tract scales every resonance.
        tempo: The speaking rate, where 1 is normal and more is faster.
    """

    pitch: float
    tract: float
    tempo: float


class SpeechCorpus(Generator):
    """Generates utterances of made-up words, with transcripts, phone times and a lexicon."""

    speakers: int = pydantic.Field(12, ge=3, le=10_000)  # the last quarter are the test set
    utterances: PositiveInt = 30  # by each speaker
    words: PositiveInt = 4  # at most, in an utterance

    def write(self, folder: Path) -> None:
        lists: dict[str, list[str]] = {
            "demo.dic": [f"{w} {' '.join(p)}" for w, p in LEXICON.items()]
        }
        for number in range(self.speakers):
            random = np.random.default_rng([self.seed, number])
            speaker = Speaker(*random.uniform([90, 0.9, 0.85], [240, 1.12, 1.15]))
            split = "test" if number >= self.speakers - max(1, self.speakers // 4) else "train"
            home = folder / "wav" / f"speaker{number:02}"
            home.mkdir(parents=True)
            for take in range(self.utterances):
                words = list(random.choice(list(LEXICON), random.integers(1, self.words + 1)))
                name = f"{home.name}-{take:03}"
                _record(home / name, words, speaker, random)
                lists.setdefault(f"demo_{split}.fileids", []).append(f"{home.name}/{name}")
                line = f"<s> {' '.join(words)} </s> ({name})"
                lists.setdefault(f"demo_{split}.transcription", []).append(line)
        (folder / "etc").mkdir()
        for name, lines in lists.items():
            (folder / "etc" / name).write_text("\n".join(lines) + "\n")


def _record(stem: Path, words: list[str], speaker: Speaker, random: np.random.Generator) -> None:
    phones = ["SIL", *(phone for word in words for phone in (*LEXICON[word], "SIL"))]
    sounds = [_say(phone, speaker, random) for phone in phones]
    samples = 0.08 * np.concatenate(sounds)
    samples += random.uniform(0.001, 0.004) * random.standard_normal(len(samples))
    soundfile.write(stem.with_suffix(".wav"), samples.clip(-1, 1), RATE, "PCM_16")
    edges = np.cumsum([0, *map(len, sounds)])
    lines = [f"{edges[at]} {edges[at + 1]} {phone}\n" for at, phone in enumerate(phones)]
    stem.with_suffix(".phn").write_text("".join(lines))


def _say(phone: str, speaker: Speaker, random: np.random.Generator) -> np.ndarray:
    size = int(RATE * random.uniform(0.08, 0.14) / speaker.tempo)
    if phone == "SIL":
        return np.zeros(size)
    voiced, loudness, resonances = PHONES[phone]
    if voiced:
        first, last = random.uniform(0.94, 1.06, 2)
        pitch = speaker.pitch * np.linspace(first, last, size)
        source = np.diff(np.floor(np.cumsum(pitch) / RATE), prepend=0)  # a pulse each period
    else:
        source = random.standard_normal(size)
    hertz = np.fft.rfftfreq(4096, 1 / RATE)[:, None]
    centres = np.array(resonances) * speaker.tract * random.uniform(0.97, 1.03)
    widths = 0.04 * centres + 50 if voiced else 0.12 * centres
    response = (1 / (1 + 1j * (hertz - centres) / widths) ** 2).sum(axis=1)
    sound = np.fft.irfft(np.fft.rfft(source, 4096) * response)[:size]
    fade = np.minimum(1, np.minimum(np.arange(size), np.arange(size)[::-1]) / (0.005 * RATE))
    return loudness * fade * sound / sound.std()
