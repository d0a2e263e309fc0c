#compdef clutch
if ((CURRENT == 2)); then
  compadd -- $(clutch complete)
elif [[ $PREFIX == -* ]]; then
  compadd -- $(clutch complete $words[2])
else
  _default
fi
