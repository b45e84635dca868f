
_autoosctl() {
    local command=autoosctl word current=${COMP_WORDS[COMP_CWORD]}
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if [[ $word != -* && ${_autoosctl_words["$command $word"]+known} ]]; then
            command+=" $word"
        fi
    done
    local option="$command ${COMP_WORDS[COMP_CWORD - 1]}" words=${_autoosctl_words[$command]}
    if [[ ${_autoosctl_words[$option]+known} ]]; then
        words=${_autoosctl_words[$option]}
    elif [[ $current != -* ]]; then
        words=${words%%-h --help*}
    fi
    # With nothing to offer, bash completes file names.
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}
complete -o default -F _autoosctl autoosctl
