# What gdb must know about a Redoubt machine. The launcher appends a line for each symbol file.

set architecture aarch64
# Code is read from the files, as a stopped CPU can read only the layer that it is in.
set trust-readonly-sections on

# Host and guests run one kernel at the same addresses, but the host runs it at EL2.
define break-host
  break $arg0 if (($cpsr >> 2) & 3) == 2
end
document break-host
Break at a place in Linux, but only when the KVM host gets there.
end

define break-guest
  break $arg0 if (($cpsr >> 2) & 3) == 1
end
document break-guest
Break at a place in Linux, but only when a guest gets there.
end

define world
  printf "EL%d, ", ($cpsr >> 2) & 3
  if (($cpsr >> 2) & 3) == 3
    echo Root world\n
  else
    # SCR_EL3.NSE
    if (($SCR_EL3 >> 62) & 1) == 1
      echo Realm world\n
    else
      echo normal world\n
    end
  end
end
document world
Print the exception level and the world that this CPU is in.
end

