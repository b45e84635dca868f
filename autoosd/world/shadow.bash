# The shadowed shell's start-up file. It only appends to a file, so nothing can hold a command up.
# A record is five fields, each ended by a NUL.

[[ $AUTOOSD_SCRIPTED ]] || { [[ -r ~/.bashrc ]] && . ~/.bashrc; }
_autoosd_log=$AUTOOSD_LOG
unset AUTOOSD_LOG
[[ $AUTOOSD_SCRIPTED ]] && HISTFILE= HISTCONTROL= && set +H
# A repeated command must reach the history. One that starts with a space still does not.
[[ $HISTCONTROL == *ignore[sb]* ]] && HISTCONTROL=ignorespace || HISTCONTROL=

_autoosd_prompt() {
    local status=$?
    printf '%s\0' prompt "$status" "${!:-}" "$PWD" "$(compgen -a -A function)" >>"$_autoosd_log"
    return "$status"
} 2>/dev/null

_autoosd_command() {
    printf '%s\0' command "$(HISTTIMEFORMAT='' builtin history 1)" '' '' '' >>"$_autoosd_log"
} 2>/dev/null

PROMPT_COMMAND="_autoosd_prompt${PROMPT_COMMAND:+; $PROMPT_COMMAND}"
PS0="\$(_autoosd_command)$PS0"
PS1="(shadow) $PS1"
