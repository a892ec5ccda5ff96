package proctest

import (
	"os/exec"
	"syscall"
)

// DieWithParent has the kernel kill the command when this process dies, so that
// a test that times out or is killed leaves nothing running.
func DieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
