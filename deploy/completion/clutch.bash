_clutch() {
  local word=${COMP_WORDS[COMP_CWORD]} command=${COMP_WORDS[1]} choices i
  for ((i = 2; i < COMP_CWORD; i++)); do
    [[ ${COMP_WORDS[i]} == -- ]] && { _command_offset $((i + 1)); return; }
  done
  if ((COMP_CWORD == 1)); then
    choices=$(clutch complete)
  elif [[ $word == -* ]]; then
    choices=$(clutch complete "$command")
  elif [[ $command =~ ^(inspect|kill|trace)$ && ${COMP_WORDS[COMP_CWORD - 1]} != -* ]]; then
    choices=$(clutch ps --json 2>/dev/null | sed -n 's/^ *"id": \([0-9]*\),$/\1/p')
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _clutch clutch
