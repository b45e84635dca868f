"""One round as a conversation: a brief, calls of tools, and a submission.

Whatever the model does, it stays within a number of requests and of uncached prompt tokens. A
request is sent only if the allowance could bear a miss in the server's cache.
"""

from collections import Counter
from dataclasses import dataclass, replace

from autoosd.agent import brief
from autoosd.agent.advisor import Advice, SearchContext
from autoosd.agent.llm.question import (
    Allowance,
    AllowanceSpent,
    BadRequest,
    Call,
    ChatClient,
    Question,
    TooLong,
    Turn,
    UnusableReply,
    tokens,
)
from autoosd.agent.prompting import template
from autoosd.agent.submission import SUBMIT, BadCall, tools
from autoosd.agent.text import filtered, fit
from autoosd.agent.tools import Toolbox
from autoosd.agent.transcript import Transcript, TranscriptFile
from autoosd.errors import AutoosdError, one_line
from autoosd.host.journal import show_status
from autoosd.settings import LlmSettings

_MOST_FAULTS = 3
_CALLS_A_TURN = 8
# These run olddefconfig or grep, which take a board many seconds.
_MOST_CALLS = {"check": 6, "source": 20, "options": 20, SUBMIT: 4}
_LONGEST_BRIEF, _LONGEST_RESULTS = 8000, 4500
_SUBMISSION_TOKENS = 2500  # kept free, for a submission and the objections to it
_REPLY_TOKENS = 4096  # kept free in the window
_SLACK = 500  # for the remark, and for an estimate that is too low
_ONCE_MORE = "Submit no experiments to accept the rest as it is, or else all of them once more."
_HINT = 'see `autoosctl exchanges`; for a small model, set llm.method = "walk"'


class NotHeld(UnusableReply):
    """The model did not bring the conversation to an end. `left` is the rest of the allowance."""

    def __init__(self, transcript: Transcript, is_new: bool) -> None:
        super().__init__(transcript.cause, transcript.hint)
        self.left = Allowance(transcript.calls_left, transcript.tokens_left)
        self.is_new = is_new  # or else it was read from the stored transcript


@dataclass
class Conversation:
    """Holds one round's conversation, or goes on with it from where it was stored."""

    context: SearchContext
    client: ChatClient
    settings: LlmSettings
    file: TranscriptFile

    def __post_init__(self) -> None:
        self._toolbox = Toolbox(self.context, self.client, self.settings.send_logs)
        self._transcript = self.file.load() or self._opening()

    def run(self) -> Advice:
        """Return what the model submits. Raises `NotHeld`, or `Unavailable` to be resumed later."""
        transcript = self._transcript
        is_new = not transcript.ended
        while not transcript.ended:
            if transcript.turns and not transcript.turns[-1].remark:
                self._answer(transcript.turns[-1])
            else:
                self._ask()
            transcript.ended |= transcript.faults >= _MOST_FAULTS
            self.file.save(transcript)
        if transcript.submitted is None:
            raise NotHeld(transcript, is_new)
        return self._toolbox.submit(transcript.submitted).advice

    def _opening(self) -> Transcript:
        settings = self.settings
        room = min(
            _LONGEST_BRIEF, settings.search_tokens // 5, (settings.window_tokens or 1 << 30) // 4
        )
        calls = min(settings.conversation_calls, settings.search_calls)
        text = brief.write(self.context, self.client, settings, room)
        transcript = Transcript(brief=text, calls_left=calls, tokens_left=settings.search_tokens)
        transcript.must_submit = calls == 1
        transcript.brief += f"\n{_remark(calls, _LONGEST_RESULTS)}"
        return transcript

    def _question(self) -> Question:
        transcript = self._transcript
        return Question(
            "converse",
            template("conversation").template,
            transcript.brief,
            tools=tools(),
            turns=list(transcript.turns),
            must_call=SUBMIT if transcript.must_submit or transcript.calls_left == 1 else None,
        )

    def _ask(self) -> None:
        """Have the model take a turn."""
        transcript, question = self._transcript, self._question()
        allowance = Allowance(transcript.calls_left, transcript.tokens_left)
        # Charged beforehand, in case the daemon dies meanwhile.
        tokens_left = allowance.tokens - self.client.size(question)
        self.file.save(transcript.but(calls_left=allowance.calls - 1, tokens_left=tokens_left))
        before = self.client.usage.but()
        try:
            transcript.turns.append(self.client.converse(question, allowance))
        except UnusableReply as error:
            self._fault(error.cause, error.hint)
        except BadRequest as error:
            # Later on, the transcript is to blame, and it would be refused for ever.
            if not (question.turns or isinstance(error, TooLong)):
                self.file.delete()
                raise
            self._fault(error.cause, error.hint)
            transcript.ended = True
        except AllowanceSpent:
            if not transcript.faults:
                self._fault("the model submitted nothing within the round's allowance")
            transcript.ended = True
        except AutoosdError:
            # However long an outage lasts, it costs the conversation only what was billed.
            after = self.client.usage
            billed = after.prompt_tokens - before.prompt_tokens
            transcript.calls_left -= after.calls - before.calls if billed else 0
            transcript.tokens_left -= billed - (after.cached_tokens - before.cached_tokens)
            self.file.save(transcript)
            raise
        transcript.calls_left, transcript.tokens_left = allowance.calls, allowance.tokens

    def _fault(self, cause: str, hint: str = _HINT) -> None:
        transcript = self._transcript
        transcript.faults, transcript.cause, transcript.hint = transcript.faults + 1, cause, hint

    def _answer(self, turn: Turn) -> None:
        """Carry out a turn's calls. A hub that waits for its builder starts this anew."""
        transcript = self._transcript
        used = Counter(call.tool for earlier in transcript.turns[:-1] for call in earlier.calls)
        results, errors = [], []
        for number, call in enumerate(turn.calls):
            used[call.tool] += 1
            try:
                if number >= _CALLS_A_TURN:
                    raise BadCall(f"a reply may have {_CALLS_A_TURN} calls")
                if used[call.tool] > _MOST_CALLS.get(call.tool, used[call.tool]):
                    raise BadCall("this tool has been used as often as a round allows")
                results.append(filtered(self.client, self._carry_out(call)))
            except BadCall as error:
                errors.append(f"called {one_line(call.tool, 40)} in vain: {error}")
                results.append([f"Error: {error}."])
            if transcript.ended:
                return
        if not turn.calls:
            said = one_line(self.client.clean(turn.text[:4000]), 200)
            self._fault(f'the model called no tool, but said "{said}"')
        elif len(errors) == len(turn.calls):
            self._fault(f"the model {self.client.clean(errors[0])}")
        else:
            transcript.faults = 0
        self._reply(turn, results)

    def _carry_out(self, call: Call) -> list[str]:
        transcript = self._transcript
        if call.tool != SUBMIT:
            if transcript.must_submit:
                raise BadCall("only `submit` is left")
            show_status(f"the model calls {one_line(call.tool, 40)}")
            return self._toolbox.run(call)
        submission = self._toolbox.submit(call.arguments)
        if submission.objections and not submission.advice.plans:
            raise BadCall(
                self.client.clean(f"nothing passes. {' '.join(submission.objections)}"[:4000])
            )
        is_second = any(c.tool == SUBMIT for turn in transcript.turns[:-1] for c in turn.calls)
        if submission.advice.plans or transcript.submitted is None:
            transcript.submitted = call.arguments
        transcript.ended = not submission.objections or is_second
        return [*submission.objections, _ONCE_MORE]

    def _reply(self, turn: Turn, results: list[list[str]]) -> None:
        """Cut the results to what the next request can bear, and tell if it will be the last."""
        transcript, question = self._transcript, self._question()
        asked = self.client.size(replace(question, turns=question.turns[:-1]))
        window = (self.settings.window_tokens or 1 << 30) - _REPLY_TOKENS
        room = min(transcript.tokens_left, window) - self.client.size(question) - _SLACK
        room = min(room, _LONGEST_RESULTS)
        # The shortest first, so that what it leaves of its share goes to the others.
        pairs = sorted(zip(turn.calls, results, strict=True), key=lambda p: sum(map(len, p[1])))
        for done, (call, lines) in enumerate(pairs):
            call.result = fit(lines, room // (len(pairs) - done)) or "Nothing."
            room -= tokens(call.result)
        size = self.client.size(self._question())
        left = transcript.tokens_left - (size - asked if turn.was_cached else size)
        spare = min(left, window) - size - _SUBMISSION_TOKENS - _SLACK
        last_chance = transcript.faults == _MOST_FAULTS - 1
        transcript.must_submit = spare < 0 or transcript.calls_left <= 1 or last_chance
        calls = 1 if transcript.must_submit else transcript.calls_left
        turn.remark = ("" if turn.calls else "Call a tool. ") + _remark(
            calls, spare + _SUBMISSION_TOKENS
        )


def _remark(calls: int, room: int) -> str:
    if calls == 1:
        return "Your next reply is the last, and must call `submit`."
    room = min(room, _LONGEST_RESULTS) // 100 * 100
    return f"You have up to {calls} more replies. The next one's results are cut at {room} tokens."
