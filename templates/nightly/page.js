// Without `url` in the matrix, only the browser knows where the published directory is.
const published = new URL(document.body.dataset.top, location.href);
published.username = published.password = "";
// A shell must take it as one plain word.
const address = published.href.replace(/[!$&'()*;|]/g, (sign) => "%" + sign.charCodeAt(0).toString(16));
for (const command of document.querySelectorAll("pre[data-lacks-address]")) {
  command.textContent = command.textContent.replace(document.body.dataset.unknownAddress, address);
  if (published.protocol === "http:" && command.textContent.startsWith("pip ")) {
    command.textContent += " --trusted-host " + published.host;
  }
}

for (const box of document.querySelectorAll(".command")) {
  const command = box.querySelector("pre");
  const button = box.querySelector("button");
  const select = () => getSelection().selectAllChildren(command);
  command.addEventListener("focus", select);
  button.hidden = false;
  button.addEventListener("click", () => {
    select();
    // navigator.clipboard is absent from a page that is served without TLS.
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  });
  button.addEventListener("blur", () => (button.textContent = "Copy"));
}
